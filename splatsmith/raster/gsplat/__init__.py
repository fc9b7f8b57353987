"""The backend that renders with gsplat and differentiates with torch."""
