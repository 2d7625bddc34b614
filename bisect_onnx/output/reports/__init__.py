"""Say a result in words and pictures, from the templates in `templates/`."""
