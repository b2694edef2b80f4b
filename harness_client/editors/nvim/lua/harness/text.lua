-- Whatever came from an agent, a check or a file passes through here before it is shown.
local M = {}

local CONTROLS = { "[%z\1-\8\11-\31\127]", "\194[\128-\159]", "\226\128[\170-\174]", "\226\129[\166-\169]" }

local function replace_controls(text, replacement)
  for _, pattern in ipairs(CONTROLS) do
    text = text:gsub(pattern, replacement)
  end
  return text
end

--- Without escape sequences, or control characters other than tab and newline.
function M.safe(text)
  text = text:gsub("\27%[[0-?]*[ -/]*[@-~]", ""):gsub("\27[%]P^_X][^\7\27\n]*", ""):gsub("\27\\", "")
  return replace_controls(text:gsub("\r+\n?", "\n"), "")
end

--- With control characters spelled out, for text under review, of which nothing may be hidden.
function M.visible(text)
  return replace_controls(text:gsub("\r\n", "\n"), function(control)
    local code = #control == 1 and control:byte() or vim.fn.char2nr(control)
    return (code < 256 and "\\x%02x" or "\\u%04x"):format(code)
  end)
end

--- One line, cut to `most` characters.
function M.line(text, most)
  text, most = vim.trim((M.safe(text or ""):gsub("%s+", " "))), most or 200
  return vim.fn.strchars(text) > most and vim.fn.strcharpart(text, 0, most - 1) .. "…" or text
end

function M.lines(text)
  return vim.split(text:gsub("\n$", ""), "\n", { plain = true })
end

local SEQUENCES = {
  "[\194-\223][\128-\191]",
  "\224[\160-\191][\128-\191]",
  "[\225-\236\238\239][\128-\191][\128-\191]",
  "\237[\128-\159][\128-\191]",
  "\240[\144-\191][\128-\191][\128-\191]",
  "[\241-\243][\128-\191][\128-\191][\128-\191]",
  "\244[\128-\143][\128-\191][\128-\191]",
}

function M.is_utf8(text)
  for _, sequence in ipairs(SEQUENCES) do
    text = text:gsub(sequence, "?")
  end
  return not text:find("[\128-\255]")
end

function M.say(message, level)
  -- A message as wide as the screen would stop the editor at a prompt, which only a problem deserves.
  vim.cmd.redraw()
  vim.notify(M.line(message, level and 1000 or math.max(vim.v.echospace, 20)), level)
end

---@param problem harness.Problem
function M.complain(problem)
  M.say(problem.message .. " " .. problem.hint, vim.log.levels.WARN)
end

return M
