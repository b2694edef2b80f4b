-- The window that lists runs, checks, approvals and questions.
local decide = require("harness.decide")
local inspect = require("harness.inspect")
local project = require("harness.project")
local rows_of = require("harness.rows").of
local runs = require("harness.runs")
local scratch = require("harness.scratch")
local steer = require("harness.steer")

local SIDE_BY_SIDE_COLUMNS = 160
local BAR = " Runs%=%<Enter open  s start  d diff  L logs  f failure  a review  m merge  q close "
local HIGHLIGHTS = {
  HarnessGood = "DiagnosticOk",
  HarnessBad = "DiagnosticError",
  HarnessWaiting = "DiagnosticWarn",
  HarnessWorking = "DiagnosticInfo",
  HarnessQuiet = "Comment",
  HarnessPath = "Directory",
}

local M = {}

local namespace = vim.api.nvim_create_namespace("harness")
local buffer, rows = -1, {}

--- The row under the cursor, if that is in the pane.
function M.row()
  return vim.api.nvim_get_current_buf() == buffer and rows[vim.fn.line(".")] or nil
end

--- Where the cursor of `line` belongs among new rows: it stays with its run, however the order changes.
local function line_among(fresh, line)
  local id = rows[line] and rows[line].run and rows[line].run.id
  local function span(list)
    local first, last
    for index, row in ipairs(list) do
      if row.run and row.run.id == id then
        first, last = first or index, index
      end
    end
    return first, last
  end
  local first, last = span(fresh)
  return first and math.min(first + line - span(rows), last) or 1
end

local function render()
  if not vim.api.nvim_buf_is_loaded(buffer) then
    return
  end
  local fresh, cursors = rows_of(project), {}
  for _, window in ipairs(vim.fn.win_findbuf(buffer)) do
    local line, column = unpack(vim.api.nvim_win_get_cursor(window))
    cursors[window] = { line_among(fresh, line), column }
  end
  rows = fresh
  local lines, marks = {}, {}
  for index, row in ipairs(rows) do
    lines[index] = ""
    for _, part in ipairs(row) do
      marks[#marks + 1] = { index - 1, #lines[index], { end_col = #lines[index] + #part[1], hl_group = part[2] } }
      lines[index] = lines[index] .. part[1]
    end
  end
  vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  scratch.write(buffer, lines)
  for _, mark in ipairs(marks) do
    vim.api.nvim_buf_set_extmark(buffer, namespace, unpack(mark))
  end
  for window, cursor in pairs(cursors) do
    vim.api.nvim_win_set_cursor(window, cursor)
  end
end

local function enter(run, row)
  local location = row.location or row.check and runs.locations(row.check)[1]
  if row.approval then
    decide.review(run)
  elseif row.question then
    decide.answer(run, row.question)
  elseif location then
    inspect.failures(run, location)
  elseif row.check then
    inspect.logs(run)
  else
    inspect.diff(run)
  end
end

local function on_run(action, wants_row)
  return function()
    local row = M.row()
    if row and row.run then
      action(row.run, wants_row and row or nil)
    end
  end
end

function M.toggle()
  if vim.api.nvim_buf_is_valid(buffer) and vim.fn.bufwinid(buffer) ~= -1 then
    return scratch.close(buffer)
  end
  for name, link in pairs(HIGHLIGHTS) do
    vim.api.nvim_set_hl(0, name, { link = link, default = true })
  end
  buffer, rows = scratch.create("runs", "harness", {
    ["<CR>"] = on_run(enter, true),
    d = on_run(inspect.diff),
    L = on_run(inspect.logs),
    f = on_run(inspect.failures),
    a = on_run(decide.review),
    m = on_run(steer.merge),
    s = function()
      steer.start("")
    end,
    R = project.restart,
  }), {}
  local is_wide = vim.o.columns >= SIDE_BY_SIDE_COLUMNS
  local size = is_wide and { split = "right", width = 76 } or { split = "below", height = math.ceil(vim.o.lines / 2) }
  vim.api.nvim_open_win(buffer, true, vim.tbl_extend("error", size, { win = -1 }))
  scratch.dress(BAR, {
    cursorline = true,
    wrap = true,
    linebreak = true,
    breakindent = true,
    breakindentopt = "shift:2",
    list = false,
    signcolumn = "no",
    fillchars = "eob: ",
    winfixheight = true,
    winfixwidth = true,
  })
  local group = vim.api.nvim_create_augroup("harness.pane", {})
  vim.api.nvim_create_autocmd("User", { group = group, pattern = "HarnessChanged", callback = render })
  render()
end

return M
