"""`hctl top`. It shows what the commands print, and is fed by subscriptions."""
