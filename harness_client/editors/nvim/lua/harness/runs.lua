-- What there is to say of a run.
local M = {}

local STATES = {
  AWAITING_HUMAN_APPROVAL = "needs approval",
  AWAITING_AUTHORIZATION = "needs authorization",
  READY_FOR_QA = "ready for QA",
}

local LANDING = { queued = "landing", waiting = "waits to land", stopped = "not landed" }

--- Why a run is not simply what its state says, if it is not.
local function remark(run)
  if run.hold and run.outcome == "waiting" then
    return "held"
  elseif run.landing == "updating" and run.outcome == "working" then
    return "updating to land"
  elseif run.state ~= "READY_FOR_QA" then
    return nil
  elseif run.outcome == "unproved" then
    return "stale"
  elseif #run.conflicts > 0 and run.landing ~= "queued" then
    return "in conflict"
  end
  return LANDING[run.landing] or run.behind > 0 and run.behind .. " behind" or nil
end

function M.state(run)
  local state, why = STATES[run.state] or run.state:lower():gsub("_", " "), remark(run)
  return why and ("%s (%s)"):format(state, why) or state
end

function M.pending(run)
  return vim.iter(run.approvals):find(function(approval)
    return approval.status == "pending"
  end)
end

function M.needs_a_person(run)
  return run.outcome == "waiting" or M.pending(run) ~= nil
end

function M.is_closed(run)
  return run.state == "COMPLETE" or run.state == "CANCELLED"
end

function M.checks(run)
  return vim.list_extend(vim.list_slice(run.evidence), run.production or {})
end

--- The place that a concern is about, if it has one.
function M.place_of(concern)
  return concern.path and { path = concern.path, line = concern.line or 1, message = concern.text }
end

function M.locations(check)
  return check.status == "failed" and check.locations or {}
end

function M.approval_title(approval)
  if approval.request then
    return approval.request.action .. ": " .. approval.request.subject
  end
  return approval.subject or approval.findings[1] and approval.findings[1].summary or approval.kind
end

--- Those that need a person first, and otherwise as they came.
function M.ordered(runs)
  local first, rest = {}, {}
  for _, run in ipairs(runs) do
    table.insert(M.needs_a_person(run) and first or rest, run)
  end
  return vim.list_extend(first, rest)
end

--- A failure counts only while it is the latest run, or it would be shown for ever.
function M.summary(runs)
  local counts, parts = {}, {}
  for index, run in ipairs(runs) do
    local word = M.needs_a_person(run) and "waiting"
      or run.outcome == "working" and "working"
      or run.state == "READY_FOR_QA" and (run.outcome == "proved" and "ready" or "stale")
      or run.state == "FAILED" and index == 1 and "failed"
    if word then
      counts[word] = (counts[word] or 0) + 1
    end
  end
  for _, word in ipairs({ "waiting", "working", "ready", "stale", "failed" }) do
    parts[#parts + 1] = counts[word] and counts[word] .. " " .. word
  end
  return #parts > 0 and table.concat(parts, ", ") or "idle"
end

return M
