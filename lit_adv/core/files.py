"""File names that several layers know."""

#: The file that marks a run folder, whose images are outputs.
RUN_MARKER = "run.json"
#: The file that marks a report's folder, whose images are outputs too.
REPORT_MARKER = ".lit-adv-report"
