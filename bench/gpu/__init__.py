"""make test-gpu: try the whole check on this machine's GPUs. It needs Python 3.8 and torch, and no Ansible."""
