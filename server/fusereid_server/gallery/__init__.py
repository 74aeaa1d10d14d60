"""Every operation on a gallery, written once for both back ends."""
