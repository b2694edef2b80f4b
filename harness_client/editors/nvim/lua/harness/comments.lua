-- Comments on the lines of a run's diff. They are kept in a file until the daemon has taken them, as one revision.
local daemon = require("harness.daemon")
local scratch = require("harness.scratch")
local text = require("harness.text")

local M = {}

local namespace = vim.api.nvim_create_namespace("harness.comments")
local folder = vim.fs.joinpath(vim.fn.stdpath("state"), "harness-comments")
local is_sending = false

--- A run's unsent comments, each as `run.revise` takes it.
local function unsent(run)
  local path = vim.fs.joinpath(folder, run)
  if not vim.uv.fs_stat(path) then
    return {}
  end
  return vim.json.decode(vim.fn.readfile(path)[1])
end

local function keep(run, comments)
  local path = vim.fs.joinpath(folder, run)
  if #comments == 0 then
    return os.remove(path)
  end
  vim.fn.mkdir(folder, "p", tonumber("700", 8))
  vim.fn.writefile({ vim.json.encode(comments) }, path .. ".new")
  assert(os.rename(path .. ".new", path))
end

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
  for _, comment in ipairs(unsent(diff.run)) do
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
  local earlier = vim.iter(unsent(diff.run)):find(function(comment)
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
      return not vim.deep_equal(comment, earlier)
    end, unsent(diff.run))
    if vim.trim(said) ~= "" then
      kept[#kept + 1] = { base = diff.base, tree = diff.tree, row = row, last_row = last_row, text = said }
    end
    keep(diff.run, kept)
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
  local sent = unsent(diff.run)
  if #sent == 0 and remark == "" then
    return text.say("There is nothing to send. c comments on a line.")
  elseif is_sending or not daemon.socket() then
    return
  end
  is_sending = true
  local params = { run = diff.run, text = remark, comments = sent, detach = true, env = daemon.environment() }
  daemon.call("run.revise", params, function(run)
    is_sending = false
    local typed_since = vim.tbl_filter(function(comment)
      return not vim.iter(sent):any(function(taken)
        return vim.deep_equal(taken, comment)
      end)
    end, unsent(diff.run))
    keep(diff.run, typed_since)
    scratch.close(diff.buffer)
    text.say(("Sent. Run %s goes on."):format(run.id))
  end, function()
    is_sending = false
  end)
end

return M
