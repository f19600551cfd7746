def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="rewrite each scenario's .out.yaml; then read the diff")
