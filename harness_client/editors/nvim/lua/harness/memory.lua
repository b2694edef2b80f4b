-- Saves lines of a file as a memory that is anchored to them.
local daemon = require("harness.daemon")
local text = require("harness.text")

local M = {}

--- Without a `note`, it asks for one.
function M.remember(first, last, note)
  local file = vim.api.nvim_buf_get_name(0)
  if vim.bo.buftype ~= "" or file == "" then
    return text.say("Select lines of a file first.", vim.log.levels.WARN)
  elseif vim.bo.modified then
    return text.say("Write the file first: a memory is anchored to what is on disk.", vim.log.levels.WARN)
  end
  local selection = table.concat(vim.api.nvim_buf_get_lines(0, first - 1, last, false), "\n")
  local function save(words)
    if words then
      daemon.call("memory.add", {
        cwd = vim.fs.dirname(file),
        about = ("%s:%d-%d"):format(vim.fs.basename(file), first, last),
        text = words:find("%S") and words or selection,
      }, function(memory)
        text.say(("Saved memory %s, about %s."):format(memory.id, memory.about))
      end)
    end
  end
  if note ~= "" then
    return save(note)
  end
  vim.ui.input({ prompt = "Remember (empty for the lines themselves): " }, save)
end

return M
