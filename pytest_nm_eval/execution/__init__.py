"""One review: the sealed worktree, the prompt, and a process under limits."""
