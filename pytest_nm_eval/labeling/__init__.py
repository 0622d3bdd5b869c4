"""Turning what is pending into gold.

questions (what waits) -> a person, or an answer_file -> rulings (what their answers do)
"""
