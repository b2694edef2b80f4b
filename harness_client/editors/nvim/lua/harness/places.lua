-- Where the daemon's socket is. The rules are those of harness_protocol/paths.py.
local M = { home = nil, RECORD = "socket-path" }

local MAX_RECORD_BYTES = 4096

function M.state()
  local chosen, xdg = M.home or vim.env.HARNESSD_HOME, vim.env.XDG_STATE_HOME or ""
  if chosen and chosen ~= "" then
    return vim.fs.normalize(vim.fn.fnamemodify(chosen, ":p"), { expand_env = false })
  elseif vim.uv.os_uname().sysname == "Darwin" then
    return vim.uv.os_homedir() .. "/Library/Application Support/harnessd"
  end
  return (vim.startswith(xdg, "/") and xdg or vim.uv.os_homedir() .. "/.local/state") .. "/harnessd"
end

--- The path that the daemon last listened on.
function M.socket(state)
  local record = io.open(state .. "/" .. M.RECORD, "rb")
  if not record then
    return nil
  end
  local path = record:read(MAX_RECORD_BYTES) or ""
  record:close()
  return path:match("^(.-)\n*$")
end

--- Changes whenever a daemon starts to listen, since each writes the record anew.
function M.stamp(state)
  local stat = vim.uv.fs_stat(state .. "/" .. M.RECORD)
  return stat and ("%d %d %d"):format(stat.ino, stat.mtime.sec, stat.mtime.nsec)
end

return M
