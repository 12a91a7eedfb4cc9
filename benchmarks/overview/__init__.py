"""Every command and task, through each interface and at three sizes, beside a peer."""
