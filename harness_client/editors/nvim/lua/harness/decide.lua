-- Approvals and questions. An approval is decided only from the buffer that shows it, and by its id.
local daemon = require("harness.daemon")
local review = require("harness.review")
local runs = require("harness.runs")
local scratch = require("harness.scratch")
local text = require("harness.text")

local M = {}

local SCOPES = {
  { label = "Allow once", scope = "once" },
  { label = "Allow for the rest of this run", scope = "run" },
  { label = "Always allow in this project", scope = "always" },
}

local function label_of(choice)
  return choice.label
end

--- What the current buffer shows, if it is a review.
function M.shown()
  return vim.b.harness_review
end

local function send(shown, method, params, verb)
  params = vim.tbl_extend("error", params, { run = shown.run, id = shown.id, env = daemon.environment() })
  daemon.call(method, params, function(run)
    scratch.close(shown.buffer)
    text.say(("%s. Run %s: %s."):format(verb, run.id, runs.state(run)))
  end)
end

function M.approve()
  local shown = M.shown()
  local choices = shown.is_operation and SCOPES or { { label = "Approve", scope = "once" } }
  vim.ui.select(choices, { prompt = ("Approval %s:"):format(shown.id), format_item = label_of }, function(choice)
    if choice then
      send(shown, "run.approve", { scope = choice.scope }, "Approved")
    end
  end)
end

function M.reject()
  local shown = M.shown()
  vim.ui.input({ prompt = "Reject, and tell the agent why: " }, function(reason)
    if reason then
      send(shown, "run.reject", { reason = reason }, "Rejected")
    end
  end)
end

local function open(run, approval, draft)
  local buffer = scratch.create(run.id .. "/approval", "diff", { a = M.approve, r = M.reject })
  vim.b[buffer].harness_review =
    { buffer = buffer, run = run.id, id = approval.id, is_operation = approval.request ~= nil }
  scratch.write(buffer, review.describe(run, approval, draft))
  scratch.open_tab(buffer, " Review%=a approve  r reject  q close ")
end

function M.review(listed)
  -- A list cuts long texts short, and only run.show has the whole.
  daemon.call("run.show", { run = listed.id }, function(run)
    local approval = runs.pending(run)
    if not approval then
      text.say(("Run %s awaits no approval. %s"):format(run.id, run.hint or ""), vim.log.levels.WARN)
    elseif approval.kind == "publication" then
      daemon.call("spec.show", { run = run.id, name = "pull-request" }, function(shown)
        open(run, approval, shown.artifact.data)
      end)
    else
      open(run, approval)
    end
  end)
end

--- Asks `question`, or else the run's first.
function M.answer(run, question)
  question = question or run.questions[1]
  if not question then
    return text.say(("Run %s has no open question."):format(run.id))
  end
  local function record(answer)
    if answer and answer ~= "" then
      daemon.call("run.answer", { run = run.id, answers = { [question.id] = answer } }, function(now)
        if now.questions[1] then
          return M.answer(now)
        end
        text.say(("Answered. Run %s: %s."):format(now.id, runs.state(now)))
      end)
    end
  end
  local choices = vim.tbl_map(function(option)
    local mark = option.label == question.recommended and " (recommended)" or ""
    local consequence = option.consequence ~= "" and ": " .. option.consequence or ""
    return { label = text.line(option.label .. mark .. consequence, 1000), answer = option.label }
  end, question.options)
  choices[#choices + 1] = { label = "In my own words…" }
  vim.ui.select(choices, { prompt = text.line(question.question, 2000), format_item = label_of }, function(choice)
    if choice and not choice.answer then
      vim.ui.input({ prompt = "Your answer: " }, record)
    elseif choice then
      record(choice.answer)
    end
  end)
end

return M
