"""Steps, sleeps, events and child runs, as a job's context does them in a child process."""
