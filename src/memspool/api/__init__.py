"""The clients that `memspool` exports: the agent's side, with the operations on history."""
