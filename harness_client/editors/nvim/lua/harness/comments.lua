-- Comments on the lines of a run's diff. They are kept until the daemon has taken them, as one revision.
local daemon = require("harness.daemon")
local scratch = require("harness.scratch")
local text = require("harness.text")

local M = {}

local namespace = vim.api.nvim_create_namespace("harness.comments")
-- By run, each as `run.revise` takes it.
local unsent = {}
local is_sending = false

--- The diff that the current buffer shows, if it is one.
function M.shown()
  return vim.b.harness_diff
end

local function is_on(diff, comment)
  return comment.base == diff.base and comment.tree == diff.tree
end

--- Shows each comment below its last line.
function M.draw(diff)
  if not vim.api.nvim_buf_is_valid(diff.buffer) then
    return
  end
  vim.api.nvim_buf_clear_namespace(diff.buffer, namespace, 0, -1)
  for _, comment in ipairs(unsent[diff.run] or {}) do
    if is_on(diff, comment) then
      local line = { { "  ^ " .. text.line(comment.text, 1000), "DiagnosticWarn" } }
      vim.api.nvim_buf_set_extmark(diff.buffer, namespace, comment.last_row - 1, 0, { virt_lines = { line } })
    end
  end
end

--- Comments on some rows, or edits the comment that starts on the first. An empty text removes it.
function M.add(row, last_row, typed)
  local diff = M.shown()
  if not diff then
    return text.say("Comments go on a run's diff. Open one with :Harness diff.", vim.log.levels.WARN)
  end
  local earlier = vim.iter(unsent[diff.run] or {}):find(function(comment)
    return is_on(diff, comment) and comment.row == row
  end)
  if earlier and last_row == row then
    last_row = earlier.last_row
  end
  local function record(said)
    if not said then
      return
    end
    local kept = vim.tbl_filter(function(comment)
      return comment ~= earlier
    end, unsent[diff.run] or {})
    if vim.trim(said) ~= "" then
      kept[#kept + 1] = { base = diff.base, tree = diff.tree, row = row, last_row = last_row, text = said }
    end
    unsent[diff.run] = kept
    M.draw(diff)
    text.say(("Comments to send: %d. s sends them."):format(#kept))
  end
  if typed ~= "" then
    return record(typed)
  end
  vim.ui.input({ prompt = "Comment: ", default = earlier and earlier.text }, record)
end

--- Sends the comments on the diff that is shown, after `remark`.
function M.send(remark)
  local diff = M.shown()
  if not diff then
    return text.say("A revision is sent from a run's diff. Open one with :Harness diff.", vim.log.levels.WARN)
  end
  local sent = unsent[diff.run] or {}
  if #sent == 0 and remark == "" then
    return text.say("There is nothing to send. c comments on a line.")
  elseif is_sending or not daemon.socket() then
    return
  end
  is_sending = true
  local params = { run = diff.run, text = remark, comments = sent, detach = true, env = daemon.environment() }
  daemon.call("run.revise", params, function(run)
    is_sending = false
    unsent[diff.run] = vim.tbl_filter(function(comment)
      return not vim.list_contains(sent, comment)
    end, unsent[diff.run] or {})
    scratch.close(diff.buffer)
    text.say(("Sent. Run %s goes on."):format(run.id))
  end, function()
    is_sending = false
  end)
end

return M
