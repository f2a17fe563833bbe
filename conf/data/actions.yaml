# Real-valued robot actions, from data.path.
name: actions
