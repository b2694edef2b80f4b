-- Session documents: the daemon reads and changes an open one through its buffer, and never behind it.
local daemon = require("harness.daemon")
local project = require("harness.project")
local text = require("harness.text")

local M = {}

--- By buffer: the path, the connection, and the function that lets go.
local attached = {}

function M.is_session(buffer)
  if not vim.api.nvim_buf_is_loaded(buffer) or vim.bo[buffer].buftype ~= "" then
    return false
  end
  local name = vim.api.nvim_buf_get_name(buffer):lower()
  return (name:find("%.md$") or name:find("%.markdown$")) ~= nil
    and vim.iter(vim.api.nvim_buf_get_lines(buffer, 0, -1, false)):any(function(line)
      line = line:sub(1, 40):lower()
      return line:find("^%s*<!%-%-%s*agent:exchange") or line:find("^agent_doc_") or line:find("^##%s+user%s*$")
    end)
end

local function read(buffer)
  -- The file may have been changed while nothing was attached, or by git.
  if not vim.bo[buffer].modified then
    vim.cmd.checktime({ tostring(buffer), mods = { silent = true } })
  end
  local lines = vim.api.nvim_buf_get_lines(buffer, 0, -1, false)
  if not text.is_utf8(table.concat(lines)) then
    return { problem = "it is not UTF-8" }
  end
  return { lines = lines, version = vim.b[buffer].changedtick, is_modified = vim.bo[buffer].modified }
end

local function break_undo()
  vim.cmd("let &g:undolevels = &g:undolevels")
end

local function edit(buffer, request)
  if vim.b[buffer].changedtick ~= request.version then
    return { is_applied = false }
  end
  vim.api.nvim_buf_call(buffer, function()
    break_undo()
    for _, change in ipairs(request.edits) do
      if change.prefix ~= "" then
        vim.api.nvim_buf_set_text(buffer, change.start, 0, change.start, 0, { change.prefix })
      else
        vim.api.nvim_buf_set_lines(buffer, change.start, change["end"], true, change.lines)
      end
    end
    break_undo()
    -- Without autocommands, so that no formatter runs over a sentence that is being typed.
    vim.cmd("silent noautocmd lockmarks update")
  end)
  return { is_applied = true }
end

local function detach(buffer)
  if attached[buffer] then
    attached[buffer].cancel()
    attached[buffer] = nil
  end
end

local function attach(buffer)
  local socket, path = project.socket, vim.api.nvim_buf_get_name(buffer)
  local now = attached[buffer]
  if not socket or (now and now.socket == socket and now.path == path) then
    return
  end
  detach(buffer)
  local own = { socket = socket, path = path }
  attached[buffer] = own
  own.cancel = socket:stream("doc.attach", { path = path }, function(request)
    local handle = ({ read = read, edit = edit })[request.kind]
    if handle then
      local ok, reply = pcall(handle, buffer, request)
      reply = ok and reply or { problem = text.line(tostring(reply), 200) }
      socket:call("doc.reply", vim.tbl_extend("error", reply, { id = request.id }), function() end)
    end
  end, function()
    attached[buffer] = attached[buffer] ~= own and attached[buffer] or nil
  end)
end

local wanted = {}

function M.consider(buffer)
  if wanted[buffer] or M.is_session(buffer) then
    wanted[buffer] = true
    project.start()
    attach(buffer)
  end
end

local group = vim.api.nvim_create_augroup("harness.documents", {})
vim.api.nvim_create_autocmd("User", {
  group = group,
  pattern = "HarnessConnected",
  callback = function()
    vim.iter(vim.tbl_keys(wanted)):each(attach)
  end,
})
vim.api.nvim_create_autocmd("BufUnload", {
  group = group,
  callback = function(event)
    wanted[event.buf] = nil
    detach(event.buf)
  end,
})

local function ask(method, params, timeout_ms, on_result)
  if not project.socket then
    return text.complain(project.problem or { message = "Still connecting.", hint = "Try again." })
  end
  project.socket:call(method, vim.tbl_extend("error", params, { env = daemon.environment() }), function(problem, result)
    if problem then
      return text.complain(problem)
    end
    on_result(result)
  end, timeout_ms)
end

local function tell_of(pane)
  text.say(("%s: %s. %s"):format(vim.fs.basename(pane.path), pane.action, pane.warning or ""))
end

function M.send()
  text.say("Sent. Go on typing; the answer comes into this buffer.")
  ask("doc.send", { path = vim.api.nvim_buf_get_name(0) }, 3 * 3600 * 1000, function(sent)
    text.say(sent.outcome and "Answered. " .. table.concat(sent.outcome.warnings, " ") or "There is nothing new.")
  end)
end

function M.route()
  ask("doc.route", { path = vim.api.nvim_buf_get_name(0) }, nil, tell_of)
end

--- Of each column of windows, the topmost document.
function M.sync()
  local by_column = {}
  for _, window in ipairs(vim.api.nvim_tabpage_list_wins(0)) do
    local buffer, column = vim.api.nvim_win_get_buf(window), vim.api.nvim_win_get_position(window)[2]
    if not by_column[column] and M.is_session(buffer) then
      by_column[column] = vim.api.nvim_buf_get_name(buffer)
    end
  end
  local columns = vim.tbl_map(function(column)
    return by_column[column]
  end, vim.fn.sort(vim.tbl_keys(by_column), "n"))
  if #columns == 0 then
    return text.say("No window shows a session document.")
  end
  ask("doc.sync", { columns = columns }, nil, function(result)
    vim.iter(result.panes):filter(function(pane)
      return pane.warning
    end):each(tell_of)
  end)
end

return M
