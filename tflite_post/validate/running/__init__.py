"""How are the models run: as a whole, region by region, and on other kernels?"""
