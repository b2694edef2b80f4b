// A reporter for `node --test`, which writes what probe_reports.py reads. Node's own JUnit names no files.
"use strict";
const { resolve } = require("path");
const { fileURLToPath } = require("url");

function describe(error) {
  const cause = error.cause || error;
  return String(cause.stack || cause.message || cause);
}

module.exports = async function* (events) {
  const tests = [];
  const titles = [];
  const printed = new Map();
  for await (const { type, data } of events) {
    let file = (data && data.file) || "/";
    file = file.startsWith("file:") ? fileURLToPath(file) : resolve(file);
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type === "test:stderr") printed.set(file, (printed.get(file) || "") + data.message);
    if (type !== "test:pass" && type !== "test:fail") continue;

    const { error, type: kind } = data.details || {};
    const isFile = data.nesting === 0 && (file === data.name || file.endsWith(`/${data.name}`));
    const name = [...titles.slice(0, data.nesting), data.name].join(" > ");
    if (error && error.failureType === "subtestsFailed") continue;
    if (isFile || kind === "suite") {
      const detail = error && ((isFile && printed.get(file)) || describe(error));
      if (error && !data.todo) tests.push({ file, name: "", status: "errored", detail });
      // A script with no call of `test` is one test.
      else if (isFile) tests.push({ file, name: "", status: "passed" });
    } else if (data.skip) tests.push({ file, name, status: "skipped" });
    else if (data.todo) tests.push({ file, name, status: "xfailed" });
    else if (error) tests.push({ file, name, status: "failed", detail: describe(error) });
    else tests.push({ file, name, status: "passed" });
  }
  yield JSON.stringify({ runner: "node", tests });
};
