from framework.testing import Conformance, small_config


class TestPhi2(Conformance):
    config = small_config("phi", partial_rotary_factor=0.25)
