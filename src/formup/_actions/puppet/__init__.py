"""The `puppet` action, and the search of its code for what needs PuppetDB."""
