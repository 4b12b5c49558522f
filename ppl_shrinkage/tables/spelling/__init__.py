"""How people write each kind of value. Nothing here knows of files, frames or errors."""
