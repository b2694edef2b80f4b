-- A run's diff, its logs, and the places where its checks failed.
local comments = require("harness.comments")
local daemon = require("harness.daemon")
local project = require("harness.project")
local runs = require("harness.runs")
local scratch = require("harness.scratch")
local text = require("harness.text")

local MAX_LOG_LINES = 20000
local MAX_LOG_LINE_BYTES = 4000

local M = {}

function M.diff(run)
  daemon.call("run.diff", { run = run.id }, function(diff)
    if #diff.files == 0 then
      return text.say(("Run %s has changed nothing."):format(run.id))
    end
    local buffer = scratch.create(run.id .. "/diff", "diff")
    local too_large = ("The patch is over 2 MiB. To see it: git diff %s %s"):format(diff.base, diff.tree)
    scratch.write(buffer, text.lines(text.visible(diff.patch or too_large)))
    scratch.open_tab(buffer, " Diff%=c comment  s send the comments  q close ")
    if diff.patch then
      vim.b[buffer].harness_diff = { buffer = buffer, run = run.id, base = diff.base, tree = diff.tree }
      vim.keymap.set({ "n", "x" }, "c", ":Harness comment<CR>", { buffer = buffer, nowait = true, silent = true })
      vim.keymap.set("n", "s", "<Cmd>Harness revise<CR>", { buffer = buffer, nowait = true })
      comments.draw(vim.b[buffer].harness_diff)
    end
  end)
end

local function append(buffer, more)
  local count = vim.api.nvim_buf_line_count(buffer)
  local following = vim.tbl_filter(function(window)
    return vim.api.nvim_win_get_cursor(window)[1] == count
  end, vim.fn.win_findbuf(buffer))
  local lines = vim.split(vim.api.nvim_buf_get_lines(buffer, -2, -1, false)[1] .. more, "\n", { plain = true })
  for index, line in ipairs(lines) do
    if #line > MAX_LOG_LINE_BYTES then
      lines[index] = line:sub(1, MAX_LOG_LINE_BYTES + vim.str_utf_start(line, MAX_LOG_LINE_BYTES + 1)) .. "…"
    end
  end
  scratch.write(buffer, lines, -2, -1)
  local excess = vim.api.nvim_buf_line_count(buffer) - MAX_LOG_LINES
  if excess > 0 then
    scratch.write(buffer, { "[Earlier output is left out. `hctl logs` has it all.]" }, 0, excess + 1)
  end
  for _, window in ipairs(following) do
    vim.api.nvim_win_set_cursor(window, { vim.api.nvim_buf_line_count(buffer), 0 })
  end
end

function M.logs(run)
  if not daemon.socket() then
    return
  end
  local buffer = scratch.create(run.id .. "/logs", "harnesslog")
  scratch.open_tab(buffer, " Logs%=q close ")
  local cursor, current, cancel, seen = "", nil, nil, nil

  local function start_line()
    return vim.api.nvim_buf_get_lines(buffer, -2, -1, false)[1] == "" and "" or "\n"
  end

  local function on_piece(piece)
    local heading = piece.log == current and "" or ("%s==> %s <==\n"):format(start_line(), text.line(piece.log))
    cursor, current = piece.cursor, piece.log
    append(buffer, heading .. text.safe(piece.text))
  end

  --- A stream ends when its run or the daemon stops. It goes on from the cursor once either has moved.
  local function follow()
    local now = vim.iter(project.runs):find(function(each)
      return each.id == run.id
    end)
    local position = tostring(project.socket) .. " " .. (now and now.cursor or "")
    if cancel or not project.socket or position == seen then
      return
    end
    seen = position
    cancel = project.socket:stream("run.logs", { run = run.id, follow = true, after = cursor }, on_piece, function(problem)
      cancel = nil
      if problem and problem.code ~= "DISCONNECTED" and problem.code ~= "SHUTTING_DOWN" then
        text.complain(problem)
      elseif not problem and not current then
        text.say("This run has no output yet.")
      end
      follow()
    end)
  end

  local listener = vim.api.nvim_create_autocmd("User", { pattern = "HarnessChanged", callback = follow })
  vim.api.nvim_create_autocmd("BufUnload", {
    buffer = buffer,
    once = true,
    callback = function()
      vim.api.nvim_del_autocmd(listener)
      if cancel then
        cancel()
      end
    end,
  })
  follow()
end

local function leave_the_pane()
  local function holds_a_file(window)
    return vim.bo[vim.api.nvim_win_get_buf(window)].buftype == "" and vim.fn.win_gettype(window) == ""
  end
  local candidates = { vim.api.nvim_get_current_win(), vim.fn.win_getid(vim.fn.winnr("#")) }
  local window = vim.iter(vim.list_extend(candidates, vim.api.nvim_tabpage_list_wins(0))):find(holds_a_file)
  if window then
    vim.api.nvim_set_current_win(window)
  else
    vim.cmd("topleft new")
  end
end

--- Fills the quickfix list with the places of a run's failures and concerns, and goes to `wanted` or else the first.
function M.failures(run, wanted)
  if not run.worktree then
    return text.say(("The worktree of run %s is gone. Its logs remain."):format(run.id))
  end
  local items, index = {}, 1
  local function add(source, location)
    local buffer = vim.fn.bufadd(run.worktree .. "/" .. location.path)
    -- An agent wrote this file.
    vim.bo[buffer].modeline = false
    items[#items + 1] = {
      bufnr = buffer,
      module = text.line(location.path),
      lnum = location.line,
      text = text.line(source .. ": " .. location.message),
    }
    index = vim.deep_equal(location, wanted) and #items or index
  end
  for _, check in ipairs(runs.checks(run)) do
    for _, location in ipairs(runs.locations(check)) do
      add(check.check, location)
    end
  end
  for _, concern in ipairs(run.concerns) do
    if concern.path then
      add("concern", runs.place_of(concern))
    end
  end
  if #items == 0 then
    return text.say("No failing check names a place. See :Harness logs.")
  end
  vim.fn.setqflist({}, " ", { title = "harness " .. run.id, items = items })
  leave_the_pane()
  vim.cmd("silent cc " .. index)
  text.say(("(%d of %d) %s"):format(index, #items, items[index].text))
end

return M
