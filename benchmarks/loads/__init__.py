"""What a trial does. A load is named `topic.function`, and takes a system and a size.

It gives its row's figure, several figures by their units, or the seconds of each of its parts.
"""
