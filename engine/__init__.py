"""The render engine: one drawing path for the viewport and final frames."""
