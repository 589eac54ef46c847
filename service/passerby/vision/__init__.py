"""Pictures and boxes: decoding, the plan of views, merging and drawing."""
