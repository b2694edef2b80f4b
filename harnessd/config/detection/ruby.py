"""Bundler projects, with RSpec, Rails or Rake."""

from harnessd.config.detection import linters
from harnessd.config.detection.findings import Detected, one_check
from harnessd.config.detection.layout import Layout
from harnessd.config.project import JUNIT_MARK

# Otherwise Bundler installs into the user's own Ruby.
_GEMS = "vendor/bundle"
_SETUP = f"bundle config set --local path {_GEMS} && bundle install"


def detect(layout: Layout) -> dict[str, Detected]:
    """Return the checks of each project that has tests, by folder."""
    found = {}
    for folder in layout.projects("Gemfile"):
        root = layout.root / folder
        has_minitest = layout.files("/test/**/*_test.rb", "/test/**/test_*.rb", under=folder)
        if layout.files("/spec/**/*_spec.rb", under=folder):
            command = f"bundle exec rspec --format progress --format json --out {JUNIT_MARK}"
        elif has_minitest and (root / "bin/rails").is_file():
            command = "bin/rails test"
        elif has_minitest and (root / "Rakefile").is_file():
            command = "bundle exec rake test"
        else:
            continue
        found[folder] = one_check(command, _SETUP)
        found[folder].caches = [_GEMS]
        linters.add(found[folder], linters.RUBY, root, layout.root)
    return found
