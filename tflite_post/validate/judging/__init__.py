"""Which of the things that were found are faults?"""
