"""What people read: terminal tables, figures and pages."""
