"""The window around the views: docks, menus, dialogs and settings."""
