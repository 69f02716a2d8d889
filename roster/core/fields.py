"""Keys of attrs field metadata that control serialization, so that attribute names are no wire format."""

SERIALIZED_NAME = "serialized_name"
IS_OPTIONAL = "is_optional"
"""The field is left out while it has its default value."""
IS_INLINE = "is_inline"
"""The field is a mapping whose items are serialized as fields of the enclosing object."""
