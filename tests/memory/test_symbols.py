import pytest

from harness_client import Client
from harness_protocol.recall import ListSources, Search
from harnessd.memory import chunking, sources
from harnessd.memory.index import files
from harnessd.syntax import grammars, references

# Each has a type `Cart`, with a documented `total` in it, that calls `price` once and names it in a comment and a string.
SAMPLES = {
    "a.py": 'class Cart:\n    # price\n    @cached\n    def total(self):\n        local = price("price")\n',
    "a.js": 'class Cart {\n  // price\n  // more\n  total() {\n    const local = `${price("price")}`;\n  }\n}\n',
    "a.ts": 'export class Cart {\n  // price\n  @cached\n  total(): void {\n    const local = price("price");\n  }\n}\n',
    "a.go": 'type Cart struct{}\n// price\n// more\nfunc (c *Cart) total() {\n\tvar local = price("price")\n}\n',
    "a.rs": 'trait Cart {\n    /// price\n    #[inline]\n    fn total() {\n        let local = price("price");\n    }\n}\n',
    "a.java": 'class Cart {\n  /** price */\n  @Override\n  int total() {\n    int local = price("price");\n  }\n}\n',
    "a.cs": 'class Cart {\n  /// price\n  [Pure]\n  int total() {\n    var local = price("price");\n  }\n}\n',
    "a.h": 'class MY_API Cart {\n  // price\n  template <class T>\n  MY_INLINE T& total() {\n    int local = price("price");\n  }\n};\n',
    "a.php": '<?php class Cart {\n  /** price */\n  #[Pure]\n  function total() {\n    $local = price("price");\n  }\n}\n',
    "a.rb": 'class Cart\n  # price\n  # more\n  def total\n    local = price("price")\n  end\nend\n',
    "a.ex": 'defmodule Cart do\n  @doc "price"\n  @spec total(any) :: any\n  def total(x) when x > 0 do\n    local = price("price")\n  end\nend\n',
}


@pytest.mark.parametrize("path", SAMPLES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_definitions_and_uses_are_found_in_each_language(path, line_end):
    text = SAMPLES[path].replace("\n", line_end)
    cart, total = chunking.definitions_in(path, text)
    assert (cart.name, cart.line) == ("Cart", 1)
    assert (total.bare_name, total.start_line, total.line) == ("total", 2, 4)
    assert "Cart" in (*total.within, total.name.partition(".")[0])
    root = grammars.parse(grammars.of_path(path), text)
    assert list(references.lines_using("price", text, root)) == [5]


def test_a_chunk_is_a_whole_definition_whatever_the_indentation():
    body = "".join(f"count += {number};\n\n" for number in range(70))
    text = "class Big {\n" + "".join(f"/** Step. */\nvoid step{n}() {{\n{body}}}\n" for n in range(3)) + "}\n"
    parts = chunking.of_file("Big.java", text)
    assert [[each.name for each in part.defines] for part in parts] == [
        ["Big", "step0"],
        ["step1"],
        ["step2"],
    ]
    assert parts[1].text.startswith("/** Step. */") and parts[1].within == "Big > step1"


def test_a_folder_that_has_become_a_link_is_not_read_through(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/a.py").write_text("x = 1")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/src").symlink_to(tmp_path / "outside")
    assert files.read(f"{tmp_path}/project/src/a.py", beneath=f"{tmp_path}/project").skipped == "unreadable"


@pytest.mark.thorough
def test_outline_and_refs_read_the_work_tree_as_it_is_and_nothing_that_a_source_skips(recall):
    world = recall.world
    use = "def hidden():\n    total()\n"
    world.write({"src/a.py": SAMPLES["a.py"], "b.kt": "// total\nfun pay() {\n  cart.total()\n}\n"})
    world.write({".gitignore": "build/\n", "build/c.py": use, ".env.py": use})
    world.write({"outside.py": use}, world.folder)
    (world.repo / "link.py").symlink_to(world.folder / "outside.py")

    assert "2-5          method total" in world.hctl("outline", "a.py", cwd=world.repo / "src").stdout
    assert [each["name"] for each in world.json("outline", ".")["symbols"]] == ["pay", "Cart", "total"]
    found = world.json("refs", "Cart.total")
    assert [(each["path"], each["line"]) for each in found["definitions"]] == [("src/a.py", 4)]
    assert [(each["path"], each["line"], each["within"]) for each in found["references"]] == [
        ("b.kt", 3, ["pay"])
    ]
    assert world.json("refs", "Other.total")["definitions"] == []
    for path in ("link.py", "../outside.py", ".env.py", "build/c.py", "absent.py"):
        assert "hidden" not in world.hctl("outline", path, status=1).stdout
    assert "not the name of a symbol" in world.hctl("refs", "a (b", status=2).stderr


@pytest.mark.thorough
def test_an_agents_first_search_indexes_the_code_unless_a_person_has_chosen_otherwise(recall):
    world = recall.world
    world.write({"a.py": SAMPLES["a.py"]})
    world.write({"a.py": SAMPLES["a.py"]}, world.scratch)
    config = world.home / "config.toml"
    settings = config.read_text()

    with Client(home=str(world.home), name="mcp") as agent:

        def paths(folder=world.repo, **options):
            return [hit.path for hit in agent.call(Search(cwd=str(folder), query="Cart", **options)).hits]

        assert recall.hits("Cart") == [] and paths(kinds=["memory"]) == [] and paths(world.scratch) == []
        config.write_text(f"index_on_search = false\n{settings}")
        assert paths() == [] and agent.call(ListSources(cwd=str(world.repo))).sources == []
        config.write_text(settings)
        assert paths()[0] == "a.py"
        world.hctl("source", "rm", ".")
        assert paths() == []

        large = world.folder / "large"
        world.write({"harness.toml": ""}, large)
        for number in range(sources.MAX_AUTOMATIC_FILES):
            (large / str(number)).hardlink_to(large / "harness.toml")
        [gap] = agent.call(Search(cwd=str(large), query="Cart")).pending
        assert "too large" in gap.reason and agent.call(ListSources(cwd=str(large))).sources == []
