"""OSS mode: the `mem0ai` library, in a child process of the worker.

The library takes its keys from the process's environment and logs what it is given, while a worker
serves several homes and must log no text. `backend` and `process` run in the worker; `__main__`,
`store`, `guards` and `embedded` run in the child.
"""
