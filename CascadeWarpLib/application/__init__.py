"""The panel, the logic and the self-test, which need the running application."""
