-- Read-only buffers for text that others wrote.
local M = {}

--- `keys` maps a key to a function. `q` closes the buffer.
function M.create(name, filetype, keys)
  name = "harness://" .. name
  for _, old in ipairs(vim.api.nvim_list_bufs()) do
    if vim.api.nvim_buf_get_name(old) == name then
      vim.api.nvim_buf_delete(old, { force = true })
    end
  end
  local buffer = vim.api.nvim_create_buf(false, true)
  vim.api.nvim_buf_set_name(buffer, name)
  for option, value in pairs({ modeline = false, bufhidden = "wipe", undolevels = -1, modifiable = false }) do
    vim.bo[buffer][option] = value
  end
  vim.bo[buffer].filetype = filetype
  local function close()
    M.close(buffer)
  end
  for key, action in pairs(vim.tbl_extend("keep", keys or {}, { q = close })) do
    vim.keymap.set("n", key, action, { buffer = buffer, nowait = true })
  end
  return buffer
end

function M.write(buffer, lines, from, to)
  vim.bo[buffer].modifiable = true
  vim.api.nvim_buf_set_lines(buffer, from or 0, to or -1, false, lines)
  vim.bo[buffer].modifiable = false
end

--- `bar` is evaluated as a statusline, so it must be the plugin's own words.
function M.dress(bar, options)
  local plain = { winbar = bar, number = false, relativenumber = false, spell = false, foldenable = false }
  for option, value in pairs(vim.tbl_extend("force", plain, options)) do
    vim.api.nvim_set_option_value(option, value, { scope = "local", win = 0 })
  end
end

local origins = {}

function M.open_tab(buffer, bar)
  origins[buffer] = vim.api.nvim_get_current_win()
  vim.api.nvim_create_autocmd("BufWipeout", {
    buffer = buffer,
    callback = vim.schedule_wrap(function()
      origins[buffer] = nil
    end),
  })
  vim.cmd("tab sbuffer " .. buffer)
  M.dress(bar, { wrap = true, breakindent = true, showbreak = "↪ ", conceallevel = 0 })
end

function M.close(buffer)
  if not vim.api.nvim_buf_is_valid(buffer) then
    return
  end
  local origin = buffer == vim.api.nvim_get_current_buf() and origins[buffer]
  vim.api.nvim_buf_delete(buffer, { force = true })
  if origin and vim.api.nvim_win_is_valid(origin) then
    vim.api.nvim_set_current_win(origin)
  end
end

return M
