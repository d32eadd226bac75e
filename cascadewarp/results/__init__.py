"""A finished registration: its transform, verdict, figures, pictures and files."""
