if vim.g.loaded_harness or vim.fn.has("nvim-0.10") == 0 then
  return
end
vim.g.loaded_harness = true

vim.api.nvim_create_user_command("Harness", function(command)
  require("harness.commands").run(command)
end, {
  nargs = "*",
  range = true,
  desc = "harnessd: runs, checks and approvals",
  complete = function(lead, line)
    return require("harness.commands").complete(lead, line)
  end,
})

vim.api.nvim_create_autocmd({ "BufReadPost", "BufWritePost", "BufFilePost", "BufEnter" }, {
  group = vim.api.nvim_create_augroup("harness", {}),
  pattern = { "*.md", "*.MD", "*.markdown" },
  callback = function(event)
    require("harness.documents").consider(event.buf)
  end,
})
