"""An app of workers and workflows for the tests to run."""
