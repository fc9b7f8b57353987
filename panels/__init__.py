"""Panels and menus. They only draw; the sidebar lists them in workflow order."""
