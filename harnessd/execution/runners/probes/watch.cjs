// Notes which changed statements a check's Node runs, and in which test. It alters no code, on disk or in memory.
// Each Node of the check loads it through NODE_OPTIONS. watching.py describes the notes.
//
// It sets V8's breakpoints. V8's coverage would name no test, would be lost with a worker that is killed, and shares
// its counters with the project's own coverage.
"use strict";
const { appendFileSync, readFileSync, realpathSync, statSync } = require("fs");
const { SourceMap, syncBuiltinESMExports } = require("module");
const path = require("path");
const { fileURLToPath } = require("url");

const NOTES = path.join(__dirname, "notes");
// It grows by a byte for each pause, in any process of the check.
const PAUSES = path.join(__dirname, "pauses");
const PAUSE_S = 0.003;
const MAX_HITS_IN_A_TEST = 10;
const RUNNING_TEST = `(() => {
  const vitest = globalThis.__vitest_worker__, jest = globalThis[Symbol.for("$$jest-matchers-object")];
  if (vitest) return [vitest.filepath, vitest.current && vitest.current.type === "test" && vitest.current.name];
  return jest ? [jest.state.testPath, jest.state.currentTestName] : [];
})()`;
// These run none of the project's code themselves.
const TOOLS = /\/(npm-cli|npx-cli|pnpm|yarn|tsc|eslint|prettier)(\.[cm]?js)?$/;
const written = new Set();
const testFile = process.env.NODE_TEST_CONTEXT ? process.argv[1] : "";

function note(kind, statement = "", file = "", test = "") {
  const line = [kind, statement, file || "", test || ""].join("\t") + "\n";
  if (written.has(line)) return;
  written.add(line);
  try {
    appendFileSync(NOTES, line);
  } catch (error) {}
}

// A check must not fail because it cannot be watched.
function withoutFailing(action) {
  try {
    action();
  } catch (error) {
    note("blind");
  }
}

const isBefore = (a, b) => a[0] < b[0] || (a[0] === b[0] && a[1] < b[1]);
const wordAt = (lines, [line, column]) => /^(?:[\w$]+|.?)/.exec((lines[line] || "").slice(column, column + 80))[0];

// Pairs each place at which a script can pause with its line and column in the file. Gives none if they do not fit.
function placesInFile(locations, script, source, text) {
  const inline = /^data:[^,]*;base64,(.*)/.exec(script.sourceMapURL || "");
  const map = inline && new SourceMap(JSON.parse(Buffer.from(inline[1], "base64").toString()));
  const [generatedLines, lines] = [source, text].map((each) => each.split(/\r?\n/));
  // A runner's wrapper may shift the first line, unknown to the map.
  const isWrapped = generatedLines[0] !== lines[0] && /function|=>/.test(generatedLines[0]);
  const places = [];
  let alike = 0;
  for (const location of locations) {
    const generated = [location.lineNumber, location.columnNumber];
    if (location.type === "return" || (isWrapped && location.lineNumber === 0)) continue;
    const entry = map && map.findEntry(...generated);
    if (map && entry.generatedLine !== location.lineNumber) continue;
    const original = map ? [entry.originalLine, entry.originalColumn] : generated;
    if (wordAt(generatedLines, generated) === wordAt(lines, original)) alike += 1;
    places.push({ location, original });
  }
  return alike >= places.length * (map ? 0.4 : 1) ? places : [];
}

// With half of the allowance used, each statement pauses only once in a process. With all of it, none does.
function watch(files, allowanceS) {
  const usedShare = () => ((statSync(PAUSES, { throwIfNoEntry: false }) || { size: 0 }).size * PAUSE_S) / allowanceS;
  if (process.env.NODE_V8_COVERAGE || usedShare() >= 1) return note("blind");
  const { Session } = require("inspector");
  const session = new Session();
  const breakpoints = new Map();
  const names = Object.keys(files).map((file) => encodeURI(path.basename(file)));

  // A session on the same thread answers at once.
  function call(method, parameters) {
    let answer;
    session.post(method, parameters, (error, result) => (answer = result));
    return answer;
  }

  function locationsIn(scriptId) {
    const found = [];
    let start = { scriptId, lineNumber: 0, columnNumber: 0 };
    for (;;) {
      // V8 gives at most 1,000 at a time.
      const { locations } = call("Debugger.getPossibleBreakpoints", { start });
      found.push(...locations);
      if (locations.length < 1000) return found;
      const last = locations[locations.length - 1];
      start = { scriptId, lineNumber: last.lineNumber, columnNumber: last.columnNumber + 1 };
    }
  }

  function onScript(script) {
    const address = script.url.split("?")[0];
    if (!names.some((name) => encodeURI(address).endsWith(name) || address.endsWith(name))) return;
    let file = address.startsWith("file:") ? fileURLToPath(address) : address;
    try {
      file = realpathSync(file);
    } catch (error) {}
    if (!files[file]) return;
    const { scriptId } = script;
    const source = call("Debugger.getScriptSource", { scriptId }).scriptSource;
    const places = placesInFile(locationsIn(scriptId), script, source, readFileSync(file, "utf8"));
    for (const [statement, start, end] of files[file]) {
      const own = places.filter(({ original }) => !isBefore(original, start) && isBefore(original, end));
      const first = own.reduce((a, b) => (isBefore(b.original, a.original) ? b : a), own[0]);
      const set = first && call("Debugger.setBreakpoint", { location: first.location });
      if (set) breakpoints.set(set.breakpointId, { statement, test: null, hits: 0 });
      note(set ? "watched" : "missed", statement);
    }
  }

  function onPause({ hitBreakpoints = [], callFrames }) {
    const hit = hitBreakpoints.filter((id) => breakpoints.has(id));
    if (!hit.length) return;
    const question = { callFrameId: callFrames[0].callFrameId, expression: RUNNING_TEST, returnByValue: true };
    const answer = call("Debugger.evaluateOnCallFrame", { ...question, silent: true });
    const [file = testFile, test = ""] = (answer && answer.result.value) || [];
    // Outside a test, it counts for all the tests of its file, or for any if the files share their modules.
    const vitest = globalThis.__vitest_worker__;
    const owner = vitest && vitest.config.isolate === false ? "" : file;
    appendFileSync(PAUSES, ".");
    const used = usedShare();
    for (const breakpointId of hit) {
      const breakpoint = breakpoints.get(breakpointId);
      note("reached", breakpoint.statement, test ? file : owner, test);
      breakpoint.hits = breakpoint.test === test ? breakpoint.hits + 1 : 1;
      breakpoint.test = test;
      if (breakpoint.hits >= MAX_HITS_IN_A_TEST || used >= 0.5) {
        note("reached", breakpoint.statement, owner);
        call("Debugger.removeBreakpoint", { breakpointId });
      }
    }
    if (used >= 1) stop();
  }

  function stop() {
    note("blind");
    for (const breakpointId of breakpoints.keys()) call("Debugger.removeBreakpoint", { breakpointId });
    call("Debugger.disable");
  }

  // Breakpoints falsify V8's own coverage, which may be part of the check.
  Session.prototype.post = new Proxy(Session.prototype.post, {
    apply(post, self, words) {
      if (words[0] === "Profiler.startPreciseCoverage") withoutFailing(stop);
      return Reflect.apply(post, self, words);
    },
  });
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) => withoutFailing(() => onScript(params)));
  session.on("Debugger.paused", ({ params }) => withoutFailing(() => onPause(params)));
  call("Debugger.enable", { maxScriptsCacheSize: 0 });
}

// What a test starts is not watched. A runner starts programs of its own too, which do not count.
function noteStartedPrograms(checkout, mayBeRunners) {
  const children = require("child_process");

  function noteBlind() {
    const limit = Error.stackTraceLimit;
    Error.stackTraceLimit = 50;
    const frames = String(new Error().stack).split("\n").filter((frame) => !frame.includes(__filename));
    Error.stackTraceLimit = limit;
    const isProjects = frames.some((frame) => frame.includes(checkout) && !frame.includes("/node_modules/"));
    const vitest = globalThis.__vitest_worker__;
    if (isProjects || !mayBeRunners()) note("blind", "", vitest ? vitest.filepath : testFile);
  }

  const starters = ["spawnSync", "execSync", "execFileSync"].map((name) => [children, name]);
  for (const [owner, name] of [...starters, [children.ChildProcess.prototype, "spawn"]]) {
    owner[name] = new Proxy(owner[name], {
      apply(start, self, words) {
        withoutFailing(noteBlind);
        return Reflect.apply(start, self, words);
      },
    });
  }
  syncBuiltinESMExports();
  process.on("worker", () => withoutFailing(noteBlind));
}

withoutFailing(() => {
  const { checkout, files, allowance_s } = JSON.parse(readFileSync(path.join(__dirname, "files.json"), "utf8"));
  const option = `--require=${__filename}`;
  let script = process.argv[1] || "";
  try {
    script = realpathSync(script);
  } catch (error) {}
  const isJest = /\/jest(-cli)?\/bin\/jest\.js$|\/react-scripts\/scripts\/test\.js$/.test(script);
  const isMocha = /\/mocha\/(bin\/_?mocha|lib\/cli\/cli)(\.js)?$/.test(script);
  const isVitestWorker = process.env.VITEST && /\/(tinypool|vitest)\/dist\//.test(script);
  if (isJest || isMocha || isVitestWorker || process.env.JEST_WORKER_ID || process.env.NODE_TEST_CONTEXT) {
    // Tests run here, and get the environment that the check had. jest's workers get its own options.
    const options = (process.env.NODE_OPTIONS || "").replace(option, "").trim();
    if (options) process.env.NODE_OPTIONS = options;
    else delete process.env.NODE_OPTIONS;
    process.execArgv = process.execArgv.filter((word) => word !== option);
    if (isJest) process.execArgv.push(option);
    noteStartedPrograms(checkout, () => isJest || (isVitestWorker && !globalThis.__vitest_worker__));
  } else if (TOOLS.test(script) || process.execArgv.includes("--test")) {
    return;
  }
  watch(files, allowance_s);
});
