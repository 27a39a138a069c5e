      - uses: actions/checkout@v7
{% if fetch_depth is defined %}
        with:
          fetch-depth: << fetch_depth >>
{% endif %}
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Install turncheck
        env:
          SOURCE: << source or "${{ vars.TURNCHECK_SOURCE }}" >>
        run: pip install "${SOURCE:?Set the repository variable TURNCHECK_SOURCE to the URL that pip installs turncheck from}"
