"""The IR core. It knows no dialect but builtin."""
