"""An application that runs unchanged on 0.1.0 and on this version."""
