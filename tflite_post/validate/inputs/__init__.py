"""Which inputs are the models fed?"""
