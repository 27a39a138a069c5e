{% for command, place in installs %}
      - run: << command >>
{% if place != folder %}
        working-directory: << place | quoted >>
{% endif %}
{% endfor %}
