"""Tables and figures. Import the module that you need: some load matplotlib."""
