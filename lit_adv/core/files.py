"""File names that several layers know."""

#: The file that marks a run folder, whose images are outputs.
RUN_MARKER = "run.json"
