// Makes jest, vitest, mocha and `node --test` write down their results. Each Node of a check loads it through
// NODE_OPTIONS, and it does nothing in any other program. probe_reports.py reads what they write.
"use strict";
const fs = require("fs");
const path = require("path");

const report = path.join(__dirname, "..", "results", `${Date.now()}-${process.pid}`);
const words = process.argv.slice(2);

// Keeps this probe out of the runner's workers, and out of whatever its tests start.
function leaveEnvironment() {
  const options = (process.env.NODE_OPTIONS || "").replace(/--require=\S*\/node\/probe\.cjs ?/, "");
  if (options) process.env.NODE_OPTIONS = options;
  else delete process.env.NODE_OPTIONS;
}

function probeJest() {
  leaveEnvironment();
  if (words.some((word) => /^--(json|output-?file|list-?tests|show-?config)/i.test(word))) return;
  process.argv.splice(2, 0, "--json", `--outputFile=${report}.jest`);
}

function probeVitest() {
  leaveEnvironment();
  if (words.some((word) => /^(--outputFile|--reporter=junit|(junit|bench|list|init)$)/.test(word))) return;
  const options = ["--reporter=junit", `--outputFile.junit=${report}.xml`];
  if (!words.some((word) => word.startsWith("--reporter"))) options.unshift("--reporter=default");
  fs.writeFileSync(`${report}.cwd`, process.cwd());
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
}

function probeMocha(folder) {
  const { prototype } = require(path.join(folder, "lib", "runner.js"));
  const emit = prototype.emit;
  const { writeFileSync } = fs;
  const statuses = { pass: "passed", fail: "failed", pending: "skipped" };
  const tests = [];
  let outermost;

  function note(runner, event, test, error) {
    if (event === "start" && !outermost) {
      outermost = runner;
      leaveEnvironment();
    }
    if (runner !== outermost) return;
    if (statuses[event]) {
      const isTest = test.type === "test";
      tests.push({
        file: test.file || (test.parent && test.parent.file) || "/",
        name: isTest ? test.titlePath().join(" > ") : "",
        status: isTest ? statuses[event] : "errored",
        detail: error ? `${isTest ? "" : `${test.title}\n`}${error.stack || error.message}` : "",
      });
    } else if (event === "end") {
      const is_cut_short = runner.failures > 0 && tests.filter((test) => test.name).length < runner.total;
      writeFileSync(`${report}.json`, JSON.stringify({ runner: "mocha", tests, is_cut_short }));
    }
  }

  prototype.emit = function (...event) {
    withoutFailing(() => note(this, ...event));
    return emit.apply(this, event);
  };
}

// Node has read its options by now, so it is started again with one more reporter.
function probeNodeTest() {
  leaveEnvironment();
  if (!process.allowedNodeEnvironmentFlags.has("--test-reporter")) return;
  const given = [...process.execArgv, ...(process.env.NODE_OPTIONS || "").split(" ")];
  const count = (option) => given.filter((word) => word.split("=")[0] === option).length;
  const options = [`--test-reporter=${path.join(__dirname, "reporter.cjs")}`];
  options.push(`--test-reporter-destination=${report}.json`);
  if (!count("--test-reporter")) {
    options.push(`--test-reporter=${parseInt(process.versions.node) < 23 ? "tap" : "spec"}`);
  }
  if (!count("--test-reporter-destination")) options.push("--test-reporter-destination=stdout");
  const all = [...options, ...process.execArgv, ...process.argv.slice(1)];
  const ended = require("child_process").spawnSync(process.execPath, all, { stdio: "inherit" });
  if (ended.signal) process.kill(process.pid, ended.signal);
  if (!ended.error) process.exit(ended.status);
}

// A check must not fail because its results cannot be had.
function withoutFailing(action) {
  try {
    action();
  } catch (error) {}
}

withoutFailing(() => {
  if (!require("worker_threads").isMainThread) return;
  if (process.execArgv.includes("--test")) return probeNodeTest();
  const script = fs.realpathSync(require.resolve(process.argv[1]));
  const mocha = /^(.*\/mocha)\/(bin\/_?mocha|lib\/cli\/cli)(\.js)?$/.exec(script);
  if (mocha) probeMocha(mocha[1]);
  else if (/\/jest(-cli)?\/bin\/jest\.js$|\/react-scripts\/scripts\/test\.js$/.test(script)) probeJest();
  else if (script.endsWith("/vitest/vitest.mjs")) probeVitest();
});
