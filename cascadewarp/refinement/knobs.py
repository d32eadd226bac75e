P = dict(mom=0.6, damp=0.5, gain=1.0, clip=0.5, asym=0,sym=0, mi=0, rho=0)
