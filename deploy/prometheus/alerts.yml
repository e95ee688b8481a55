groups:
  - name: edgetailor
    rules:
      - alert: EdgetailorDown
        expr: up{job="edgetailor"} == 0
        for: 2m
      - alert: EdgetailorDegraded
        expr: edgetailor_problems > 0
        for: 10m
        annotations:
          summary: "`edgetailor status` on {{ $labels.instance }} says what is wrong"
      - alert: EdgetailorCameraSilent
        expr: edgetailor_camera_idle_seconds > 300
      - alert: EdgetailorDroppingFrames
        expr: rate(edgetailor_camera_dropped_total[5m]) > 0.05 * rate(edgetailor_camera_frames_total[5m])
        for: 10m
      - alert: EdgetailorCameraUnrecognised
        expr: rate(edgetailor_camera_unknown_total[30m]) > 0.5 * rate(edgetailor_camera_frames_total[30m])
        for: 1h
        annotations:
          summary: "Most frames look like no class: a covered lens, or drift that needs labels"
      - alert: EdgetailorLearnerRestarting
        expr: increase(edgetailor_learner_restarts_total[1h]) > 3
      - alert: EdgetailorHot
        expr: edgetailor_temperature_celsius > 95
        for: 5m
