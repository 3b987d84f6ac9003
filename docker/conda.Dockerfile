# conda-forge's PostgreSQL, plpython3u and Python on a base made by debootstrap, for machines that reach
# no image registry. `python -m verification.containers --images local` prepares the build context.
ARG BASE
FROM ${BASE}

RUN useradd --system --create-home --home-dir /var/lib/postgresql postgres
ADD conda.tar /opt/
COPY conda-entrypoint.sh /usr/local/bin/
ENV PATH=/opt/conda/bin:$PATH PGDATA=/var/lib/postgresql/data LANG=C.UTF-8

USER postgres
EXPOSE 5432
STOPSIGNAL SIGINT
ENTRYPOINT ["conda-entrypoint.sh"]
CMD ["postgres"]
