"""Starting and stopping processes, and the route that needs none."""
